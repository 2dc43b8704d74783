package policy

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/souk/souk/market/classad"
	"github.com/souk/souk/market/money"
)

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
	return x, x.Check()
}

func at(a classad.Attr, err error) error { return fmt.Errorf("%s: %s: %w", a.Pos, a.Name, err) }

// used reports whether another attribute refers to one.
func used(ad *classad.Ad, name string) bool {
	return slices.ContainsFunc(ad.Attrs(), func(a classad.Attr) bool {
		return slices.ContainsFunc(a.Expr.Refs(), func(r classad.Ref) bool { return strings.EqualFold(r.Name, name) })
	})
}

func unused(a classad.Attr) string {
	return fmt.Sprintf("%s: %s has no effect: Souk does not know it, and nothing refers to it", a.Pos, a.Name)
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
