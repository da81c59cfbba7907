"""What a record is: its schema, its figures, and the filters and times that select it."""
