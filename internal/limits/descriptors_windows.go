package limits

func descriptors() int { return plenty }
