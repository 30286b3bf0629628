"""The kernels. Each does one `Task`; `sublayers` says how many there are, and on which buffers."""
