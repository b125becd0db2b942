"""The questions that a timeline answers, and the words in which they are asked."""
