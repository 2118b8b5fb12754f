"""Every SQL statement, the transactions and the migrations."""
