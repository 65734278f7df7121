"""The resumable runner of independent jobs."""
