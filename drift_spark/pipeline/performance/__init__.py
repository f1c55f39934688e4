"""Measure the model's performance from labels, and estimate it while labels are pending."""
