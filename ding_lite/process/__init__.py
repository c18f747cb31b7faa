"""Starting, feeding and ending processes."""
