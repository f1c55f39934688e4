"""The constants that set how sensitive each check is, each with what it trades off.

Proportions are compared on the arcsine square root scale, where sampling noise is the same for every proportion.
docs/benchmarks/alerts.md says how to measure the effect of a change.
"""

# False alarms, for every check.

CHECKS_PER_FEATURE = 4
"""The Bonferroni divisor of a feature's false-alarm rate. Higher raises every threshold."""
VOLUME_ALPHA_FRACTION = 0.1
"""The fraction of the monitor's false-alarm rate that is allocated to the volume check."""
MAX_ALPHA = 0.05
"""The maximum false-alarm probability of one feature in one window, even for monthly windows."""
NOISE_ALPHA = 1e-4
"""The maximum probability that sampling noise alone fires a check. Lower needs more rows to detect a small fault."""

# The windows that a forecast is computed from.

HISTORY_WEEKS = 9
"""Enough to contain the same date of two earlier months. More covers rare events better, and is slower to load."""
CALIBRATION_WEEKS = 13
"""The weeks of the calibration period that are used in addition to HISTORY_WEEKS."""
CONSECUTIVE_WINDOWS = 28
"""The number of preceding windows for checks that pool them, and for windows without weekly seasonality."""
MAX_HISTORY_CELLS = 25_000_000
"""A bound on driver memory: a monitor with more counts than this in its history loads fewer weeks."""
LEVEL_WINDOWS = 7
"""The level is the median of this many windows. Fewer follow a trend more closely, and are noisier."""
MIN_HISTORY_WINDOWS = 3
"""The minimum number of windows for estimating the variation between windows."""
MIN_CALIBRATED_WINDOWS = 5
"""The minimum number of windows behind a threshold that can raise a critical alert."""
SAME_WEEKDAY_WEEKS = 4
"""The weeks over which a weekday's windows are summed for `psi_recent`."""
SEASONAL_EFFECT_Z = 3.0
"""The standard errors by which a weekday, or a day of the month, must deviate to get a seasonal effect."""

# The spread of forecast errors.

OUTLIER_Z = 3.5
"""Robust standard deviations that make a window an outlier: Iglewicz and Hoaglin's cut-off."""
OUTLIER_SAMPLE_CORRECTION = 7
"""The spread of n windows may be too low by chance, so the cut-off is multiplied by 1 + this / n."""
MAX_OUTLIER_FRACTION = 0.08
"""The maximum fraction of outlier windows, but at least one of five and two of seven. More would hide heavy tails."""
PRIOR_DEGREES_OF_FREEDOM = 5
"""Added to Student's degrees of freedom. Without it, a few windows would give thresholds that detect nothing."""
TAIL_DEGREES_OF_FREEDOM = 20
"""However long the history, errors are taken to have tails as heavy as Student's with these degrees of freedom."""
PAST_ERROR_MARGIN = 1.5
"""A break must be this many times the third largest past error, and a critical break the second largest."""

# Breaks.

CRITICAL_MARGIN = 1.25
"""A break is critical only at this multiple of its tolerance. Higher pages less for rare events, and for faults."""
ESCALATION_MARGIN = 2.0
"""A break that opened as a warning becomes critical once its effect is large and this many times its tolerance."""
RECOVERY_TOLERANCE_FRACTION = 0.5
"""A break ends once the error is below this fraction of its tolerance. A value nearer to 1 would cause flapping."""
RECOVERY_Z = 2.5
"""The standard errors by which a row count must differ from the broken one to end a break."""
RECOVERY_ALPHA = 1e-4
"""The maximum probability that a few rows of a standing break look normal and end it. Lower delays a recovery."""
MAX_RESIDUAL_CHANGE = 0.4
"""Those rows must also rule out that a larger break has only shrunk to this proportion."""
STEP_MARGIN = 2.5
"""A shift must be this many times the median step between windows, so a volatile feature does not alert."""
LARGE_STEP_MARGIN = 2.0
"""A shift must also be this many times the 90th percentile step, for a feature that is stable on most days."""
CELL_STEP_MARGIN = 3.0
"""The equivalent of STEP_MARGIN for a change in one cell."""
NONSTATIONARY_STEP = 0.15
"""In a numeric feature with a larger median step, concentration in one cell is ignored. A point mass still counts."""
POINT_MASS_HISTORY_RATIO = 0.4
"""A point mass is not new if its cell has had this fraction of its current proportion before."""
DOMINANT_PROPORTION = 0.8
"""If one value has this proportion, the design effect comes from the largest burst instead of a typical window."""
OVERDISPERSION_MARGIN = 2.0
"""Clusters of rows differ in size, so the overdispersion of a typical window is multiplied by this."""
COMMON_CAUSE_WINDOWS = 2
COMMON_CAUSE_SECONDS = 12 * 3600
"""A break may join a related break that began within either limit. More would hide a second fault in the first."""
COMMON_CAUSE_CORRELATION = 0.5
"""Features whose past errors correlate this much move together, so their breaks are one incident."""
MIN_PRECEDENT_WINDOWS = 14
UNPRECEDENTED_MARGIN = 1.25
"""A value is unprecedented if it lies this factor beyond that of every one of at least that many normal windows."""
MIN_UNPRECEDENTED_INCREASE = 0.2
"""An unprecedented increase of this size in nulls, zeros or new values is critical, whatever the tolerance."""
MIN_SHRINK_FACTOR = 6.0
"""An unprecedented fall of the upper decile by this factor is a shift, however volatile the feature is."""
MIN_SHRINK_STEP = 4.0
"""A fall by CRITICAL_SCALE_FACTOR is critical, whatever the tolerance, if this factor of it occurs in one window."""
SMALL_WINDOW_FRACTION = 1 / 8
"""A window with a smaller fraction of a full window's rows neither sets that one's tolerance nor pages for its mix."""

# Severe faults, which are tested without a forecast.

SEVERE_PROPORTION = 0.5
"""The fraction of the otherwise normal rows that must be missing, or of another magnitude."""
SEVERE_CONSTANT_PROPORTION = 0.95
"""The fraction of the rows with other values that a constant must replace."""
SEVERE_SCALE_FACTOR = 30.0
"""The distance from the median magnitude that is severe. A factor of 100 exceeds it in most rows; weather rarely."""
MIN_SEVERE_ROWS = 10
MIN_SEVERE_CONSTANT_ROWS = 20
"""Fewer affected rows may be a single order or user. They are left to the other checks."""
MIN_SEVERE_INCREASE_RATIO = 10
"""Values of another magnitude must be this many times as frequent as usual, unless they fill nearly all rows."""
SEVERE_ALPHA = 1e-6
"""The maximum probability that sampling noise alone gives a severe state."""
SIMILAR_STATE_FRACTION = 0.75
"""An earlier window is a precedent for a severe state if it shows this fraction of the state's increase."""
COMMON_STATE_FRACTION = 0.25
"""A severe state is normal if more than this fraction of the calibration windows are precedents for it."""

# Minimum effect sizes: the smallest change in a proportion that alerts, or is critical, however significant it is.

MIN_MISSING_INCREASE = 0.02
"""The increase must also be half of the expected missing rate, unless it reaches MIN_MISSING_CHANGE."""
MIN_MISSING_CHANGE = 0.05
"""A change of this size counts at any expected missing rate, in either direction."""
MIN_UNSEEN_INCREASE = 0.01
MIN_OUT_OF_RANGE_INCREASE = 0.02
MIN_POINT_MASS_INCREASE = 0.04
CRITICAL_INCREASE = 0.1
"""The increase in any of the proportions above that is critical."""
PLACEHOLDER_INCREASE_RATIO = 15
"""In a numeric feature, MIN_POINT_MASS_INCREASE is critical too at this ratio, which a placeholder value gives."""
ARCSINE_SHIFT_FACTOR = 0.4
"""Times the square root of `alerts.psi`: the change in a cumulative proportion under a normal shift of that PSI."""
VANISHED_MIN_PROPORTION = 0.0025
"""The minimum earlier proportion of a category that is reported as vanished."""
VANISHED_MAX_RATIO = 0.05
"""A category has vanished when at most this fraction of its proportion remains."""
MINOR_CATEGORY_PROPORTION = 0.005
"""A long-tail category with a smaller proportion may disappear without an alert."""
MIN_FREQUENT_CATEGORY_ROWS = 50
"""A category with fewer reference rows may be among the most frequent by chance, and will then appear to decrease."""
MIN_LONG_TAIL_LOSS = 1 / 3
"""The fraction of their rows that a long tail's top categories must lose, since some turnover is normal."""
MIN_RESPELLED_PROPORTION = 0.2
"""The fraction of those categories' rows that must have another spelling. A profile has only some of these rows."""
PROFILE_SCAN_LONG_TAIL_LOSS = 0.25
"""A long tail is profiled if its top categories have lost this fraction against the reference. Lower scans more."""
MAX_RARE_PROPORTION = 0.1
MIN_RARE_CHANGE_RATIO = 1.7
"""A class or top tail of the model's output below MAX_RARE_PROPORTION counts when it changes by this factor."""
TOP_TAIL_PROPORTIONS = (0.05, 0.01, 0.001)
STUCK_PROPORTION = 0.99
"""A feature is stuck when one value has this proportion."""
NEW_POINT_MASS_PROPORTION = 0.3
"""A continuous feature is also stuck when one new value has this proportion. Lower needs more profile scans."""
EXTRA_DECIMALS_PROPORTION = 0.5
"""The proportion of the non-zero values that must have more decimals than the reference's."""
CRITICAL_DECIMALS_PROPORTION = 0.8
"""A change of unit adds decimals to nearly all values. Fewer suggest only a more precise source."""
PROFILE_SCAN_KS_DISTANCE = 0.35
"""A rounded feature is profiled at this Kolmogorov-Smirnov distance from the reference: a shift of 0.9 SD."""
MIN_CONTINUOUS_VALUES = 12
"""A numeric feature with fewer distinct values in the reference is treated more like a categorical feature."""
COARSE_CELL_PROPORTION = 0.2
"""A feature is not continuous if its largest cell has this proportion of a typical window."""
MISSING_PARTNER_VARIANCE_RATIO = 0.5
"""Two features go missing together if the difference of their rates has at most this fraction of one's variance."""

# Values far outside the reference's range.

PROFILE_SCAN_P_VALUE = 1e-4
"""Out-of-range values are profiled if their count has this p-value under unchanged data."""
EXTREME_RANGE_MULTIPLIER = 3.0
"""A value is extreme if it lies beyond the end of the range by this many times that end's distance from the median."""
EXTREME_CRITICAL_PROPORTION = 0.02
"""The proportion of extreme values that is critical. Lower would profile more windows."""
EXTREME_HEAVY_TAIL_PROPORTION = 0.25
"""The required proportion on the side of a heavy tail, which produces extreme values in normal data."""
EXTREME_DISTANCE_FACTOR = 10.0
"""Values whose median is this many times the bound are extreme even in a heavy tail. Lower alerts on bulk orders."""
LIGHT_TAIL_MAX_RATIO = 4.0
"""A tail is light if the range ends within this many halves of the span from the 10th to the 90th percentile."""
MIN_PLACEHOLDER_ROWS = 3
"""One extreme value repeated in this many rows is a break, whatever its proportion."""
SENTINEL_VALUES = (-999, -9999, -99999)
"""Conventional codes for an unknown value. They are placeholders in any number of rows below the range."""
MIN_PLACEHOLDER_FRACTION = 0.75
"""That value must account for this fraction of the extreme values."""
TRIMMED_TAIL_PROPORTION = 0.0025
"""A placeholder in MIN_POINT_MASS_INCREASE of the rows is extreme even if this much of the reference is further out."""

# Embeddings.

NEW_TOPIC_Z = 3.0
"""The standard deviations beyond the reference that put a row in a new topic. Lower includes more normal rows."""

# The number of rows.

MIN_VOLUME_RATIO = 1.5
"""A third fewer rows, or half as many more, is the smallest change."""
CRITICAL_VOLUME_RATIO = 1.8
"""A loss of about half the rows is critical."""
EMPTY_WINDOW_FRACTION = 0.3
"""An empty window is normal if this fraction of its comparison windows was empty."""
MIN_EXPECTED_ROWS = 10
"""An empty window is also normal if fewer rows than this are expected."""
CRITICAL_SEGMENT_PROPORTION = 0.05
"""The loss of a segment is critical only if it had this proportion of the rows."""

# Segments. A table has many small ones, and in one or another a few rows are always anomalous.

MIN_SEGMENT_BREAK_ROWS = 20
"""A break in a segment must affect this many rows. Fewer are left to the whole table's checks."""
MIN_SEGMENT_CRITICAL_ROWS = 50
"""A break in a segment is critical only from this many rows, unless it would be critical for the whole table too."""
MIN_NEW_SEGMENT_PROPORTION = 0.01
"""A new segment is reported once it has this proportion of a window's rows."""

# Drift from the frozen reference.

ROLLING_WINDOW_COUNTS = (7, 14, 28)
"""The numbers of windows to pool. The smallest that reaches `alerts.min_rows` is used, since more detect later."""
ROLLING_SHIFT_FRACTION = 0.47
"""The smallest lasting shift, as a fraction of ARCSINE_SHIFT_FACTOR: 0.15 standard deviations at the default PSI."""
ROLLING_AGREEMENT_FRACTION = 0.7
"""The fraction of the pooled windows that must deviate in the same direction, so that one outlier is not drift."""
PERSISTENT_VARIANCE_FRACTION = 0.5
"""The fraction of the variance between calibration windows that remains after pooling, due to autocorrelation."""
SKEW_PSI = 1.0
"""A feature's calibration windows are not used if their PSI against the reference exceeds this value."""
PSI_MARGIN = 1.5
"""Calibration windows come from one season, so the PSI that they show beyond noise is multiplied by this."""
PSI_EXCESS_Z = 0.5
"""The standard errors by which the mean PSI of the calibration windows must exceed sampling noise."""
PSI_SAMPLE_CORRECTION = 3
"""The mean PSI of n windows may be too low by chance, so it is multiplied by 1 + this / n."""
SEASONALITY_P_VALUE = 0.01
"""The significance level at which hours or weekdays get separate PSI thresholds."""

# Diagnosis. These change an alert's kind and message, and only CRITICAL_SCALE_FACTOR its severity.

MIN_SCALE_FACTOR = 1.25
"""A smaller factor cannot be distinguished from ordinary growth."""
CRITICAL_SCALE_FACTOR = 9.0
"""A factor of about ten is not a natural change, so it is critical even without history."""
MAX_RESCALED_RANK_ERROR = 0.06
"""The maximum mean rank error of a window after rescaling."""
MAX_RESCALED_ERROR_RATIO = 0.5
"""The fraction of the rank error that may remain after rescaling."""
SEGMENT_DIVERGENCE_RATIO = 4.0
"""A segment has a separate cause if its divergence is this many times that of the other rows: twice their shift."""
