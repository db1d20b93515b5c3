// Package private reaches the fields of upstream types that have no accessor.
// docs/architecture.md lists each use, and `make newest` checks them.
package private

import "reflect"

// Value returns a settable field of the struct that pointer points to. It is
// invalid if there is no such struct or field.
func Value(pointer reflect.Value, name string) reflect.Value {
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	f := pointer.Elem().FieldByName(name)
	if !f.IsValid() {
		return f
	}
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}

// Field returns the address of a field, or nil if the struct has none of that name and type.
func Field[T any](structPointer any, name string) *T {
	f := Value(reflect.ValueOf(structPointer), name)
	if !f.IsValid() {
		return nil
	}
	address, _ := f.Addr().Interface().(*T)
	return address
}

// Set assigns to a field, and reports whether the struct has one of that name and type.
func Set[T any](structPointer any, name string, value T) bool {
	f := Field[T](structPointer, name)
	if f != nil {
		*f = value
	}
	return f != nil
}
