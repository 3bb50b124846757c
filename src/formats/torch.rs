//! PyTorch's `.pt`: a pickle that describes tensors as views of storages, which lie beside it in an archive or, before
//! PyTorch 1.6, after it. Candle parses the pickle into a tree, and nothing in it is ever run.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::pickle::{Object, Stack};

use super::archive;
use super::container::{About, Container, Directory, UNNAMED};
use super::raw::{Element, Extent, RawArray};

const LEGACY_MAGIC: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const LONGEST_PICKLE: usize = 4 << 20;
/// The parser copies what a pickle refers back to, so a small one could fill the memory.
const MOST_WORK: usize = 10_000_000;
const MOST_DEPTH: usize = 64;

type Storages = HashMap<String, Arc<Extent>>;

struct Tensor<'a> {
    storage: &'a str,
    class: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

pub fn open(path: &Path, head: &[u8]) -> Result<Option<Box<dyn Container>>> {
    let contents = if head.starts_with(LEGACY_MAGIC) { Some(legacy(path)?) } else { archived(path, head)? };
    let Some((root, storages)) = contents else { return Ok(None) };
    let mut directory = Directory::new("PyTorch");
    for (name, Tensor { storage, class, offset, shape, strides }) in tensors(&root, "") {
        let name = if name.is_empty() { UNNAMED } else { &name };
        let Some(element) = element(class) else {
            directory.add_other(name, shape, class);
            continue;
        };
        let extent = storages.get(storage).with_context(|| format!("the values of `{name}` are not in the file"))?;
        let mut order: Vec<_> = (0..shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
        let bytes = |count: usize| count.saturating_mul(element.bytes());
        let (shape, strides) = order.iter().map(|&axis| (shape[axis], bytes(strides[axis]))).unzip();
        let array = RawArray::strided(extent.clone(), bytes(offset) as u64, element, shape, strides)?;
        directory.add(name, array, About { order, ..About::default() });
    }
    Ok(Some(Box::new(directory)))
}

fn archived(path: &Path, head: &[u8]) -> Result<Option<(Object, Storages)>> {
    let members = archive::members(path, head)?;
    let find = |suffix| members.iter().find(|(name, _)| name.ends_with(suffix)).map(|(_, member)| member);
    let Some(pickle) = find("/data.pkl") else { return Ok(None) };
    let order = find("/byteorder").map(|order| order.head(3)).transpose()?;
    ensure!(order.is_none_or(|order| order != b"big"), "it was saved on a big-endian machine");
    let root = unpickle(&mut &pickle.head(LONGEST_PICKLE)?[..])?;
    let storage = |(name, member): &(String, Arc<Extent>)| Some((name.rsplit_once("/data/")?.1.into(), member.clone()));
    Ok(Some((root, members.iter().filter_map(storage).collect())))
}

/// Five pickles, of which the fourth is the content and the last lists the storages; then each one's length and values.
fn legacy(path: &Path) -> Result<(Object, Storages)> {
    let file = Extent::whole(path)?;
    let head = file.head(LONGEST_PICKLE)?;
    let mut rest = head.get(LEGACY_MAGIC.len() + 1..).unwrap_or_default();
    let [_, _, root, keys] = [(); 4].map(|()| unpickle(&mut rest));
    let (root, keys, mut start) = (root?, keys?, (head.len() - rest.len()) as u64);
    let classes: HashMap<_, _> = tensors(&root, "").into_iter().map(|(_, one)| (one.storage, one.class)).collect();
    let mut storages = Storages::new();
    for key in items(&keys).unwrap_or_default().iter().filter_map(text) {
        let element = classes.get(key).and_then(|class| element(class)).context("it holds more than real tensors")?;
        let count = file.part(start, 8, None)?.head(8)?.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let bytes = count.saturating_mul(element.bytes() as u64);
        storages.insert(key.to_owned(), file.part(start + 8, bytes, None)?);
        start += 8 + bytes;
    }
    Ok((root, storages))
}

fn unpickle(bytes: &mut &[u8]) -> Result<Object> {
    let unreadable = "its pickle is damaged, is over 4 MiB, or holds more than tensors in dicts and lists";
    let (mut stack, mut work) = (Stack::empty(), 0);
    while !stack.read(bytes).context(unreadable)? {
        let within_limits = stack.stack().last().is_none_or(|top| weigh(top, 0, &mut work));
        ensure!(within_limits, "its pickle is too large, or is nested more than {MOST_DEPTH} deep");
    }
    stack.finalize().context(unreadable)
}

/// Adds an object's size to `work`, and says whether the limits hold.
fn weigh(object: &Object, depth: usize, work: &mut usize) -> bool {
    *work += match object {
        Object::Unicode(text) => 1 + text.len() / 64,
        Object::Class { module_name, class_name } => 1 + (module_name.len() + class_name.len()) / 64,
        _ => 1,
    };
    if *work > MOST_WORK || depth > MOST_DEPTH {
        return false;
    }
    let mut within = |inner: &Object| weigh(inner, depth + 1, work);
    match object {
        Object::Tuple(items) | Object::List(items) => items.iter().all(within),
        Object::Dict(entries) => entries.iter().all(|(key, value)| within(key) && within(value)),
        Object::Reduce { callable, args } | Object::Build { callable, args } => within(callable) && within(args),
        Object::PersistentLoad(inner) => within(inner),
        _ => true,
    }
}

/// The tensors in dicts and lists, named by the keys and indices that lead to them: `train/0`.
fn tensors<'a>(object: &'a Object, name: &str) -> Vec<(String, Tensor<'a>)> {
    let inner = |key: String, value| tensors(value, &if name.is_empty() { key } else { format!("{name}/{key}") });
    if let Some(items) = items(object) {
        return items.iter().enumerate().flat_map(|(index, item)| inner(index.to_string(), item)).collect();
    }
    let Object::Dict(entries) = object else {
        return tensor(object).map(|one| (name.into(), one)).into_iter().collect();
    };
    let key = |key| text(key).map(str::to_owned).or_else(|| Some(count(key)?.to_string()));
    let mut named: Vec<_> = entries.iter().filter_map(|(name, value)| Some((key(name)?, value))).collect();
    named.sort_by(|a, b| natord::compare(&a.0, &b.0));
    named.into_iter().flat_map(|(key, value)| inner(key, value)).collect()
}

fn tensor(object: &Object) -> Option<Tensor<'_>> {
    let Object::Reduce { callable, args } = object else { return None };
    match (class(callable)?, items(args)?) {
        ("_rebuild_parameter", [inner, ..]) => tensor(inner),
        ("_rebuild_tensor_v2", [Object::PersistentLoad(storage), offset, shape, strides, ..]) => {
            let [_, kind, key, ..] = items(storage)? else { return None };
            let [shape, strides] = [shape, strides].map(|list| items(list)?.iter().map(count).collect());
            let (shape, strides): (Vec<_>, Vec<_>) = Option::zip(shape, strides)?;
            (shape.len() == strides.len()).then_some(())?;
            Some(Tensor { storage: text(key)?, class: class(kind)?, offset: count(offset)?, shape, strides })
        }
        _ => None,
    }
}

fn items(object: &Object) -> Option<&[Object]> {
    if let Object::Tuple(items) | Object::List(items) = object { Some(items) } else { None }
}

fn text(object: &Object) -> Option<&str> {
    if let Object::Unicode(text) = object { Some(text) } else { None }
}

fn class(object: &Object) -> Option<&str> {
    if let Object::Class { class_name, .. } = object { Some(class_name) } else { None }
}

fn count(object: &Object) -> Option<usize> {
    match *object {
        Object::Int(count) => count.try_into().ok(),
        Object::Long(count) => count.try_into().ok(),
        _ => None,
    }
}

fn element(class: &str) -> Option<Element> {
    Some(match class.strip_suffix("Storage")? {
        "Bool" | "Byte" => Element::U8,
        "Char" => Element::I8,
        "Short" => Element::I16,
        "Int" => Element::I32,
        "Long" => Element::I64,
        "Half" => Element::F16,
        "BFloat16" => Element::Bf16,
        "Float" => Element::F32,
        "Double" => Element::F64,
        _ => return None,
    })
}
