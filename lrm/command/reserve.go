package command

import (
	"errors"
	"fmt"

	"github.com/souk/souk/lrm"
)

// TakenIf marks the refusal of a reservation as lrm.ErrTaken if it has one of the phrases.
func TakenIf(err error, phrases ...string) error {
	if errors.Is(err, lrm.ErrRefused) && Said(err, phrases...) {
		return fmt.Errorf("%w: %w", lrm.ErrTaken, err)
	}
	return err
}
