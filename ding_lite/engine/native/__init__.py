"""Compiles a `Program` to machine code with LLVM. docs/architecture.md has the steps."""
