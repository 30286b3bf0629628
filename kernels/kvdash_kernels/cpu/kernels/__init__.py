"""The kernels. Each does one `Task`; `lowering` says how many there are, and on which buffers."""
