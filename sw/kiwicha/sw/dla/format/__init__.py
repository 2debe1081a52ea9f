"""What a program file stores, and how files of earlier versions are brought up to date."""
