CREATE VIEW IF NOT EXISTS drift.latest_results
COMMENT 'The results of the newest window of each monitor' AS
SELECT r.monitor, window_start, segment_key, segment_value, feature, n_rows, missing_rate, psi, threshold, band, status
FROM drift.results r
WHERE window_start = (SELECT max(window_start) FROM drift.results WHERE monitor = r.monitor);

CREATE VIEW IF NOT EXISTS drift.result_bins
COMMENT 'One row per window, segment, feature and PSI bin' AS
SELECT monitor, window_start, segment_key, segment_value, feature, bin.label,
       try_divide(bin.reference_count, aggregate(bins, 0L, (total, b) -> total + b.reference_count)) AS reference_share,
       try_divide(bin.count, n_rows) AS share,
       bin.contribution
FROM drift.results LATERAL VIEW explode(bins) AS bin;
