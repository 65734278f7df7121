"""What an agent has experienced, and what is known of the world from that."""
