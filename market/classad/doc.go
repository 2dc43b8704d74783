// Package classad reads and evaluates ClassAds, the language of requirements, rankings and policies, as HTCondor does.
//
// Parse once with [ParseExpr] or [ParseAd], or build an ad with [NewAd]. Then put the two parties into an [Env], and ask
// it for a value, a rank or the clause of a requirement that is not met. Expressions, ads and values never change, so
// goroutines may share them.
//
// The package is pure: the time and the seed come in the Env. Text may come from a peer, so parsing and each evaluation
// stop at the limits below, and whatever is printed is safe for a terminal. docs/classad.md describes the language.
package classad

// Limits of the parser. Past one, it returns a [SyntaxError].
const (
	MaxExprBytes = 16 << 10
	MaxAdBytes   = 256 << 10
	MaxNameBytes = 256
	// MaxNesting counts brackets, and also each operator of a chain such as a || b || c.
	MaxNesting = 500
)

// Limits of one evaluation. Past one, its whole result is error, whatever isError or || would have made of that.
const (
	// MaxSteps counts operators, names and items, and work on strings by their length.
	MaxSteps = 100_000
	// MaxDepth is nesting again, but followed through attributes.
	MaxDepth       = 2000
	MaxStringBytes = 64 << 10
	MaxListItems   = 10_000
)
