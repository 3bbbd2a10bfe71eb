// Package input marks the errors that refuse what a client gave, wherever they arise.
package input

import "errors"

// ErrInvalid matches every error that Invalid has marked.
var ErrInvalid = errors.New("invalid input")

type invalidError struct{ error }

func (e invalidError) Is(target error) bool { return target == ErrInvalid }
func (e invalidError) Unwrap() error        { return e.error }

// Invalid marks err, and keeps its text. It returns nil for nil.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return invalidError{err}
}
