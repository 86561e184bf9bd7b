"""Tasks that one agent hands to another: the handshake, and the record that outlives either of them."""
