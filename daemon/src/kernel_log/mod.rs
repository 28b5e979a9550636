//! Follows /dev/kmsg.
