package money

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestAmountsSurviveText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := Amount(rapid.Int64Range(0, 1e17).Draw(t, "a"))
		if got, err := Parse(a.String()); got != a || err != nil {
			t.Fatalf("%d printed as %s, read as %d, %v", a, a, got, err)
		}
	})
}

func TestParse(t *testing.T) {
	for text, want := range map[string]Amount{"010": 10 * Credit, ".5": Credit / 2, "2." + " ": 2 * Credit, "1.87200000": 1_872_000} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1", "1,5", "1e3", "0.0000001", "1/2", "9999999999999"} {
		if _, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) succeeded", text)
		}
	}
}

func TestChargesRoundOnceAndNeverOverflow(t *testing.T) {
	if got := Amount(1_872_000).Over(120 * time.Second); got != 62_400 {
		t.Errorf("120 s at 1.872 = %s", got)
	}
	if got := Max.Times(1 << 40).Plus(Max); got != Max {
		t.Errorf("overflow gave %s", got)
	}
}
