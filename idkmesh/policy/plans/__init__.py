"""The rules of plans and combinations: reading a plan, running its steps, and finding changes that clash."""
