"""Judge another agent's chunks with a policy's flow, and repair those that it would not make."""
