//! The door to models.
