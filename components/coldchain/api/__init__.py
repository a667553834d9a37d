"""The function behind each command. Import them from `coldchain`; these modules may be rearranged."""
