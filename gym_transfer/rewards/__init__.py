"""What can be added to a task's reward: the bonuses and shaping."""
