"""The Temporal activities that carry out a delegation's steps. Every activity is safe to repeat."""
