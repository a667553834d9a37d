"""OpenVINO: its own reader converts the graph, and it runs on the CPU at float32."""
