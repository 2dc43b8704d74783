package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// Read returns the text of a policy or rules file, however an editor saved it.
func Read(file io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(file, classad.MaxAdBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > classad.MaxAdBytes {
		return "", fmt.Errorf("it is over the %d KiB that a ClassAd file may have", classad.MaxAdBytes>>10)
	}
	if data, err = job.DecodeText(data); err != nil {
		return "", err
	}
	// The parser lets any byte pass in a comment or a string, but a job travels as JSON.
	for i, line := range bytes.Split(data, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return "", fmt.Errorf("line %d is not text in UTF-8; save the file as that", i+1)
		}
	}
	return string(data), nil
}

// parseAd also refuses calls that could only give error, which the language itself lets pass.
func parseAd(text string) (*classad.Ad, error) {
	if text == "" {
		return nil, nil
	}
	ad, err := classad.ParseAd(text)
	if err != nil {
		return nil, err
	}
	for _, a := range ad.Attrs() {
		if err := a.Expr.Check(); err != nil {
			return nil, err
		}
	}
	return ad, nil
}

func parseExpr(text string) (*classad.Expr, error) {
	x, err := classad.ParseExpr(text)
	if err != nil {
		return nil, err
	}
	return x, cmp.Or(x.Check(), unquoted(x))
}

// constant returns the value of an expression that is the same for every site and job, and otherwise undefined or error.
func constant(x *classad.Expr) classad.Value {
	if len(x.Refs()) > 0 {
		return classad.Value{}
	}
	return classad.Env{}.Eval(x)
}

// unquoted refuses a string in place of a condition or a rank. It would shut out every site, or rank none.
func unquoted(x *classad.Expr) error {
	if constant(x).Kind() == classad.KindString {
		return errors.New("this is a string, not an expression; remove the double quotes around it")
	}
	return nil
}

func at(a classad.Attr, err error) error { return fmt.Errorf("%s: %s: %w", a.Pos, a.Name, err) }

// used reports whether another attribute refers to one.
func used(ad *classad.Ad, name string) bool {
	return slices.ContainsFunc(ad.Attrs(), func(a classad.Attr) bool {
		return slices.ContainsFunc(a.Expr.Refs(), func(r classad.Ref) bool { return strings.EqualFold(r.Name, name) })
	})
}

func unused(a classad.Attr, known string) string {
	return fmt.Sprintf("%s: %s has no effect: nothing refers to it, and it is none of %s", a.Pos, a.Name, known)
}

func credits(value classad.Value) (money.Amount, error) {
	n, ok := value.Real()
	if !ok || n < 0 || n > 1e12 {
		return 0, fmt.Errorf("it must be a number of credits from 0 up, and is %s", describe(value))
	}
	return money.Amount(math.Round(n * float64(money.Credit))), nil
}

func limit(value classad.Value) (*money.Amount, error) {
	amount, err := credits(value)
	return &amount, err
}

func describe(value classad.Value) string {
	if why := value.Why(); why != "" {
		return fmt.Sprintf("%s: %s", value, why)
	}
	return fmt.Sprintf("%.80s", value)
}

func inCredits(a money.Amount) classad.Value { return classad.Real(float64(a) / float64(money.Credit)) }
