"""Files of atoms as their users write them. ASE parses them; these modules mend what it would get wrong."""
