package remote

import (
	"reflect"
	"strings"
)

// Refusals is the fields of a struct type that a Store lacks. The zero value refuses nothing.
type Refusals[T any] struct {
	fields []reflect.StructField
	store  string
}

// RefusalsOf picks the fields of T out of opts.Lacks.
func RefusalsOf[T any](opts Options) Refusals[T] {
	r, t := Refusals[T]{store: opts.Name}, reflect.TypeFor[T]()
	for _, lacked := range opts.Lacks {
		if name, ok := strings.CutPrefix(lacked, t.Name()+"."); ok {
			field, exists := t.FieldByName(name)
			if !exists {
				panic("remote: Lacks has " + lacked + ", which is not a field")
			}
			r.fields = append(r.fields, field)
		}
	}
	return r
}

// Check returns the error of [Unsupported] if value sets a field that the Store lacks.
func (r *Refusals[T]) Check(value *T) error {
	if len(r.fields) == 0 {
		return nil
	}
	return r.check(*value) // The copy keeps the caller's value off the heap.
}

//go:noinline
func (r *Refusals[T]) check(value T) error {
	v := reflect.ValueOf(&value).Elem()
	for _, field := range r.fields {
		f := v.FieldByIndex(field.Index)
		if isEmpty := (f.Kind() == reflect.Slice || f.Kind() == reflect.Map) && f.Len() == 0; !isEmpty && !f.IsZero() {
			return Unsupported(v.Type().Name()+"."+field.Name, r.store)
		}
	}
	return nil
}
