"""What labels, comments and reviews on a forge mean, and the text that idkmesh writes there."""
