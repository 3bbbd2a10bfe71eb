package gateway

// Endpoints returns what a gateway with these mounts registers.
func Endpoints(mounts []Mount) []Mount { return (&gateway{Config: Config{Mounts: mounts}}).endpoints() }
