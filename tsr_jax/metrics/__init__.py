"""Classification, calibration and detection metrics."""
