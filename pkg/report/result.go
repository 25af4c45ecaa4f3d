package report

// PassResult is how a pass ended.
type PassResult string

// The ways in which a pass ends.
const (
	PassFixed       PassResult = "fixed"
	PassPartial     PassResult = "partial"
	PassRefused     PassResult = "refused"
	PassFailed      PassResult = "failed"
	PassInterrupted PassResult = "interrupted"
)
