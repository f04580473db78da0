//! What every function does at the boundary: it checks pointers, stops panics, and keeps the text of a failure.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// Up to this many take no allocation.
pub type Few<T> = smallvec::SmallVec<[T; 16]>;

thread_local! {
    static FAILURE: RefCell<CString> = RefCell::default();
}

#[unsafe(no_mangle)]
extern "C" fn davit_error() -> *const c_char {
    FAILURE.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// What `work` gives or, if it fails or panics, `failed`.
pub fn guard<T>(failed: T, work: impl FnOnce() -> Outcome<T>) -> T {
    let message = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => error.to_string(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            format!("a bug in Davit: {}", text.unwrap_or("a panic"))
        }
    };
    let _ = FAILURE.try_with(|text| text.replace(c_string(&message)));
    failed
}

/// 0 if `work` succeeds, and otherwise -1.
pub fn status(work: impl FnOnce() -> Outcome<()>) -> c_int {
    guard(-1, || work().map(|()| 0))
}

/// What `work` makes, for C to own, or null.
pub fn created<T>(work: impl FnOnce() -> Outcome<T>) -> *mut T {
    guard(ptr::null_mut(), || Ok(Box::into_raw(Box::new(work()?))))
}

/// Takes back what [`created`] gave, or ignores null.
pub fn destroy<T>(object: Option<Box<T>>) {
    status(|| {
        drop(object);
        Ok(())
    });
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("no NUL is left")
}

pub fn present<T>(what: &str, pointer: Option<T>) -> Outcome<T> {
    pointer.ok_or_else(|| format!("{what} is NULL").into())
}

/// # Safety
/// A pointer that is not null leads to a C string.
pub unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: see above.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

/// # Safety
/// A pointer that is not null leads to `count` elements.
pub unsafe fn array<'a, T>(what: &str, pointer: *const T, count: usize) -> Outcome<&'a [T]> {
    // SAFETY: see above.
    Ok(if has_elements(what, pointer, count)? { unsafe { slice::from_raw_parts(pointer, count) } } else { &[] })
}

/// # Safety
/// As for [`array`], and nothing else refers to the elements.
pub unsafe fn array_mut<'a, T>(what: &str, pointer: *mut T, count: usize) -> Outcome<&'a mut [T]> {
    // SAFETY: see above.
    Ok(if has_elements(what, pointer, count)? { unsafe { slice::from_raw_parts_mut(pointer, count) } } else { &mut [] })
}

fn has_elements<T>(what: &str, pointer: *const T, count: usize) -> Outcome<bool> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(format!("{what} cannot have a length of {count}").into());
    }
    if count == 0 { Ok(false) } else { present(what, (!pointer.is_null()).then_some(true)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure() {
        assert_eq!(status(|| panic!("index {} is out", 7)), -1);
        // SAFETY: the library's own string.
        assert_eq!(unsafe { text(davit_error()) }, Some(c"a bug in Davit: index 7 is out"));
    }
}
