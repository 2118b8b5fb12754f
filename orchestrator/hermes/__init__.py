"""Working beside Hermes Agent: making it call Triago, running it as a worker, and sharing its boards safely."""
