//! Collects the evidence for a ticket.
