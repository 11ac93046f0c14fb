"""The intermediate representation: typed nodes, the interfaces of ops, and the float64 reference evaluator."""
