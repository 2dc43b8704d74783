// Package money counts credits in integers, so that two sites that do the same sum get the same answer.
package money

import (
	"fmt"
	"math"
	"math/big"
	"math/bits"
	"regexp"
	"strings"
	"time"
)

// Amount is millionths of a credit.
type Amount int64

// Credit is one credit, and Max the largest amount; sums stop there.
const (
	Credit Amount = 1_000_000
	Max    Amount = math.MaxInt64 / 2
)

var decimal = regexp.MustCompile(`^(\d{1,12}(\.\d{0,6}0*)?|\.\d{1,6}0*)$`)

// Parse reads a number of credits such as "3.6".
func Parse(text string) (Amount, error) {
	text = strings.TrimSpace(text)
	if !decimal.MatchString(text) {
		return 0, fmt.Errorf("%q is not an amount of credits: write a number such as 3.6, with a point and at most 6 decimals", text)
	}
	r, _ := new(big.Rat).SetString(text)
	return Amount(r.Mul(r, big.NewRat(int64(Credit), 1)).Num().Int64()), nil
}

func (a Amount) String() string {
	return strings.TrimSuffix(strings.TrimRight(big.NewRat(int64(a), int64(Credit)).FloatString(6), "0"), ".")
}

// MarshalJSON writes a decimal number of credits.
func (a Amount) MarshalJSON() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalJSON reads a decimal number of credits.
func (a *Amount) UnmarshalJSON(text []byte) (err error) {
	*a, err = Parse(string(text))
	return err
}

// Change is a difference of two amounts.
type Change Amount

// String has a sign unless the change is zero.
func (c Change) String() string {
	if c > 0 {
		return "+" + Amount(c).String()
	}
	return Amount(c).String()
}

// MarshalJSON writes a decimal number of credits.
func (c Change) MarshalJSON() ([]byte, error) { return Amount(c).MarshalJSON() }

// UnmarshalJSON reads a decimal number of credits.
func (c *Change) UnmarshalJSON(text []byte) error {
	digits, negative := strings.CutPrefix(string(text), "-")
	a, err := Parse(digits)
	if *c = Change(a); negative {
		*c = -*c
	}
	return err
}

// Plus adds two amounts between 0 and Max.
func (a Amount) Plus(b Amount) Amount { return min(a+b, Max) }

// Times multiplies an amount between 0 and Max by a count.
func (a Amount) Times(n int) Amount { return a.Share(int64(n), 1) }

// Share returns a × part ÷ whole, rounded to the nearest. None may be negative.
func (a Amount) Share(part, whole int64) Amount {
	hi, lo := bits.Mul64(uint64(a), uint64(part))
	lo, carry := bits.Add64(lo, uint64(whole/2), 0)
	if hi+carry >= uint64(whole) {
		return Max
	}
	q, _ := bits.Div64(hi+carry, lo, uint64(whole))
	return Amount(min(q, uint64(Max)))
}

// Over returns the charge for d at a credits an hour.
func (a Amount) Over(d time.Duration) Amount { return a.Share(int64(d), int64(time.Hour)) }

// Buys returns the most microseconds whose charge, at a credits an hour, is within a sum. It stops at Forever.
func (a Amount) Buys(sum Amount) int64 {
	hi, lo := bits.Mul64(uint64(max(sum, 0)), uint64(time.Hour.Microseconds()))
	if hi >= uint64(a) || sum == Max {
		return Forever
	}
	micros, _ := bits.Div64(hi, lo, uint64(a))
	return int64(min(micros, Forever))
}

// For returns the charge for some microseconds at a credits an hour.
func (a Amount) For(micros int64) Amount {
	if micros >= Forever && a > 0 {
		return Max
	}
	return a.Share(micros, time.Hour.Microseconds())
}

// Forever is more microseconds than anything is ever billed for.
const Forever = 1 << 61

// Scale multiplies an amount by a factor, which has six decimals as an amount does.
func (a Amount) Scale(factor Amount) Amount { return a.Share(int64(factor), int64(Credit)) }
