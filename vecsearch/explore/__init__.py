"""What vectors mean: words ranked along an axis, and laid out in a plane."""
