"""Working beside Hermes Agent: making it call Triago, and sharing its boards safely."""
