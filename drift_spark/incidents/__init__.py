"""Alerts, the incidents that group them, and acknowledgements and mutes."""
