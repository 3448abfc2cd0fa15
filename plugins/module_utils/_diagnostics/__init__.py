"""The host side of `gpufleet doctor`: tests each layer, and reports failures with their fixes. It changes nothing."""
