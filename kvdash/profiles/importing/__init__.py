"""Lists of hardware as people have them: a spreadsheet, or what `nvidia-smi` printed."""
