"""Follows signs across frames: optical flow, a Kalman filter and data association."""
