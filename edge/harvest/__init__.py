"""From tracked fruit to picks: the policy, the dispatcher, and the loop that drives them."""
