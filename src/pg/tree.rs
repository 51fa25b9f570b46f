//! Expression trees as plain values. Reading one runs none of its functions.

use super::Scratch;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

/// One node of an expression, with those below it.
pub struct Tree {
    pub tag: NodeTag,
    /// The type of its value; invalid for a list.
    pub result: Oid,
    /// The functions that this node calls. For a cast through text, both ends.
    pub calls: Vec<Function>,
    /// For a column, its number: zero is the whole row.
    pub column: Option<i16>,
    /// For a constant of type `text`, its bytes.
    pub text: Option<Vec<u8>>,
    /// Its arguments have collations that conflict, so comparing them fails.
    pub lacks_collation: bool,
    pub children: Vec<Tree>,
}

impl Tree {
    /// # Safety
    /// `node` must be an expression or a list of them, and the memory context temporary.
    pub unsafe fn read(node: *mut Node) -> Self {
        let (mut calls, mut children) = (Vec::<Function>::new(), Vec::new());
        // SAFETY: the tag gives the node's type, and each callback gets its own vector.
        unsafe {
            let tag = (*node).type_;
            pg_sys::check_functions_in_node(node, Some(add_call), (&raw mut calls).cast());
            pg_sys::expression_tree_walker(node, Some(add_child), (&raw mut children).cast());
            Self {
                tag,
                result: match tag {
                    NodeTag::T_List => Oid::INVALID,
                    _ => pg_sys::exprType(node),
                },
                lacks_collation: !calls.is_empty()
                    && tag != NodeTag::T_CoerceViaIO
                    && pg_sys::exprInputCollation(node) == Oid::INVALID
                    && children.iter().any(|child: &Self| {
                        child.tag != NodeTag::T_List && pg_sys::type_is_collatable(child.result)
                    }),
                calls,
                column: (tag == NodeTag::T_Var).then(|| (*node.cast::<pg_sys::Var>()).varattno),
                text: text_of(node),
                children,
            }
        }
    }

    /// Whether `test` holds for this node or one below it.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children.iter().any(|child| child.any(test))
    }

    pub fn reads_row(&self) -> bool {
        self.any(&|node| node.column.is_some())
    }

    /// Whether it is the constant that names the time zone UTC.
    pub fn is_utc(&self) -> bool {
        self.text.as_deref().is_some_and(names_utc)
    }
}

pub(super) fn names_utc(text: &[u8]) -> bool {
    text.eq_ignore_ascii_case(b"UTC")
}

/// # Safety
/// `node` must be valid.
pub(super) unsafe fn text_of(node: *mut Node) -> Option<Vec<u8>> {
    // SAFETY: the tag gives the node's type, and the constant's type that of its value.
    unsafe {
        let constant =
            ((*node).type_ == NodeTag::T_Const).then(|| &*node.cast::<pg_sys::Const>())?;
        (constant.consttype == pg_sys::TEXTOID && !constant.constisnull).then(|| {
            let text = pg_sys::text_to_cstring(constant.constvalue.cast_mut_ptr());
            CStr::from_ptr(text).to_bytes().to_vec()
        })
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn add_call(function: Oid, calls: *mut c_void) -> bool {
    // SAFETY: `Tree::read` passes its vector.
    unsafe { (*calls.cast::<Vec<Function>>()).push(Function(function)) };
    false
}

#[pg_guard]
unsafe extern "C-unwind" fn add_child(node: *mut Node, children: *mut c_void) -> bool {
    if !node.is_null() {
        // SAFETY: `Tree::read` passes its vector, and the walker valid nodes.
        unsafe { (*children.cast::<Vec<Tree>>()).push(Tree::read(node)) };
    }
    false
}

/// A function that exists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Function(pub Oid);

/// A row of the server's table of the functions that are compiled into it.
#[repr(C)]
struct Compiled {
    oid: Oid,
    arguments: i16,
    is_strict: bool,
    returns_set: bool,
    symbol: *const c_char,
    address: *const c_void,
}

unsafe extern "C" {
    static fmgr_builtins: [Compiled; 0];
    static fmgr_nbuiltins: i32;
}

impl Function {
    /// Whether it comes with the server.
    pub fn is_built_in(self) -> bool {
        self.0.to_u32() < pg_sys::FirstUnpinnedObjectId
    }

    pub fn is_leakproof(self) -> bool {
        // SAFETY: the function exists.
        unsafe { pg_sys::get_func_leakproof(self.0) }
    }

    /// Its name in the server's C source, which no DDL changes; empty if it has none.
    pub fn symbol(self) -> &'static str {
        // SAFETY: the table is a constant of the server, with that many rows in the
        // order of their oids.
        unsafe {
            let first = (&raw const fmgr_builtins).cast::<Compiled>();
            let all = std::slice::from_raw_parts(first, fmgr_nbuiltins as usize);
            let found = all.binary_search_by_key(&self.0.to_u32(), |row| row.oid.to_u32());
            found.map_or("", |at| {
                CStr::from_ptr(all[at].symbol).to_str().unwrap_or("")
            })
        }
    }

    /// Whether it is written in C, and has one of these names there. An extension's function counts.
    pub fn is_among(self, symbols: &[&str]) -> bool {
        if !self.symbol().is_empty() {
            return symbols.contains(&self.symbol());
        }
        let (mut library, mut symbol, _scratch) = (null_mut(), null_mut(), Scratch::enter());
        // SAFETY: the function exists, and its name is null or a string in the scratch.
        unsafe {
            pg_sys::fmgr_symbol(self.0, &mut library, &mut symbol);
            !symbol.is_null() && symbols.contains(&super::text_at(symbol).as_str())
        }
    }

    pub fn argument_types(self) -> Vec<Oid> {
        let (mut types, mut count) = (null_mut(), 0);
        // SAFETY: the function exists, and the server returns `count` types.
        unsafe {
            pg_sys::get_func_signature(self.0, &mut types, &mut count);
            std::slice::from_raw_parts(types, count as usize).to_vec()
        }
    }

    /// What casts a value of type `from` to text today; `None` if its bytes stay.
    pub fn casting_to_text(from: Oid) -> Option<Self> {
        use pg_sys::CoercionPathType::{COERCION_PATH_FUNC, COERCION_PATH_RELABELTYPE};
        let (mut function, explicit) = (Oid::INVALID, pg_sys::CoercionContext::COERCION_EXPLICIT);
        // SAFETY: both only read catalogs, and raise an error for an unknown type.
        unsafe {
            match pg_sys::find_coercion_pathway(pg_sys::TEXTOID, from, explicit, &mut function) {
                COERCION_PATH_RELABELTYPE => return None,
                COERCION_PATH_FUNC => {}
                _ => pg_sys::getTypeOutputInfo(from, &mut function, &mut false),
            }
        }
        Some(Self(function))
    }
}
