"""Explains the units and scales of scores and gaps, wherever they are shown."""

SCORE_LEGEND = (
    "Scores are in percent, and higher is better. map50 is the mean average precision at an IoU of 0.5; "
    "map averages it over IoUs from 0.5 to 0.95, so it also needs tight boxes."
)
GAP_SCALE = "0 = pasted and real patches are indistinguishable, 2 = always distinguished"
GAP_LEGEND = f"h_fg and h_bg are the domain gaps on objects and backgrounds ({GAP_SCALE}); h_gap is their difference."
REPEATS_LEGEND = (
    "repeats is the number of random seeds, and ± the standard deviation over them. "
    "A difference whose 95% interval includes 0 is not significant."
)
CROSS_TASK_LEGEND = (
    "The difference from the baseline is paired by task and random seed, with a 95% interval over the tasks; "
    "one that includes 0 is not significant. wins and losses count tasks. The mean needs every task."
)
SMOKE_PRESET = "smoke"
SMOKE_MARK = "smoke test"
SMOKE_LEGEND = "The smoke preset only checks that everything runs: its scores mean nothing."
