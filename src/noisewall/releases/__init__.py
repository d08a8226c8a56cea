"""The main job, in order: strategy, measuring, measurements, estimation and publishing."""
