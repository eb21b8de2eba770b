"""Episodes, how they are gathered, and their translation into symbols."""
