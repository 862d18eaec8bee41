//! One Bitcoin peer connection for light clients, over any async stream.
