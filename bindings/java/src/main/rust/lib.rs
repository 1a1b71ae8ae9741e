//! The native methods of `kafkaclaimcheck.Native`, which documents them. They only convert arguments and errors.

mod handles;
mod operation;
mod store;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use jni::errors::Error::JniCall;
use jni::errors::{JniError, ThrowRuntimeExAndDefault};
use jni::objects::{JByteArray, JClass, JIntArray, JString, JValue};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned, jni_sig, jni_str};
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::internal::{self, LogQueue, Purpose, Resolution, Resolver};
use kafka_claim_check::{Error, ErrorKind, Reference};
use parking_lot::Mutex;

use handles::Handles;
use operation::Operation;
use store::{METRICS, Settings, Store};
use upload::Upload;

static LOG: LogQueue = LogQueue::new();
static SETTINGS: Handles<Mutex<Settings>> = Handles::new();
static STORES: Handles<Store> = Handles::new();
static UPLOADS: Handles<Mutex<Upload>> = Handles::new();
static OPERATIONS: Handles<Mutex<Operation>> = Handles::new();

enum Failure {
    Jni(jni::errors::Error),
    /// The store is at fault for a download that is still being tried.
    Store(Error),
    Other(Error),
}

type Result<T> = std::result::Result<T, Failure>;

/// Defines each native method. A failure or a panic in its body becomes an exception.
macro_rules! native {
    ($(fn $name:ident($env:pat_param $(, $argument:ident: $type:ty)*) -> $result:ty $body:block)*) => {$(
        // SAFETY: no other symbol starts with this prefix. The JVM calls the function with the types that the method
        // of the same name in `Native.java` declares, so the two lists must match. `with_env` catches any panic.
        #[unsafe(export_name = concat!("Java_kafkaclaimcheck_Native_", stringify!($name)))]
        #[allow(non_snake_case)]
        extern "system" fn $name<'a>(mut env: EnvUnowned<'a>, class: JClass<'a> $(, $argument: $type)*) -> $result {
            let body = |$env: &mut Env<'a>| -> Result<$result> { $body };
            env.with_env(|env| body(env).or_else(|failure| throw(env, &class, failure))).resolve::<ThrowRuntimeExAndDefault>()
        }
    )*};
}

native! {
    fn startLog(_, is_verbose: jboolean) -> () {
        internal::send_log_to(|line| LOG.push(line), is_verbose);
        Ok(())
    }

    fn takeLog(env) -> JString<'a> {
        let lines = LOG.take();
        Ok(if lines.is_empty() { JString::default() } else { env.new_string(lines)? })
    }

    fn metrics(env) -> JString<'a> {
        Ok(env.new_string(METRICS.render())?)
    }

    fn parseSize(env, text: JString<'a>) -> jlong {
        Ok(internal::parse_size(&text.try_to_string(env)?)?.try_into().unwrap_or(jlong::MAX))
    }

    fn thresholdWithin(_, limit: jlong) -> jlong {
        Ok(internal::threshold_within(limit.try_into().unwrap_or(0)) as jlong)
    }

    fn optionNames(env) -> JString<'a> {
        Ok(env.new_string(Vec::from_iter(internal::option_names()).join(" "))?)
    }

    fn lookahead(_) -> jint {
        Ok(Resolver::LOOKAHEAD as jint)
    }

    fn newSettings(env, url: JString<'a>) -> jlong {
        Ok(SETTINGS.insert(Mutex::new(Settings { url: url.try_to_string(env)?, options: Vec::new() })))
    }

    fn setOption(env, settings: jlong, name: JString<'a>, value: JString<'a>) -> () {
        SETTINGS.get(settings)?.lock().options.push((name.try_to_string(env)?, value.try_to_string(env)?));
        Ok(())
    }

    fn open(_, settings: jlong) -> jlong {
        Ok(STORES.insert(Store::open(SETTINGS.get(settings)?.lock().clone())?))
    }

    fn route(env, threshold: jlong, value: JByteArray<'a>, rest: jlong, is_marked: jboolean) -> jint {
        let (short, len) = if_short(env, &value)?;
        Ok(internal::route(threshold as usize, (&short, len), rest as usize, is_marked)? as jint)
    }

    fn isUnmarkedReference(env, value: JByteArray<'a>, takes_untyped: jboolean) -> jboolean {
        Ok(internal::is_unmarked_reference(&if_short(env, &value)?.0, takes_untyped.then_some(true)))
    }

    fn prepare(env, store: jlong, references: JByteArray<'a>, layout: JIntArray<'a>, millis: jint) -> () {
        let mut lengths = vec![0; layout.len(env)?];
        layout.get_region(env, 0, &mut lengths)?;
        let mut rest = Bytes::from(env.convert_byte_array(references)?);
        let queues = lengths.split(|len| *len < 0);
        let queues = Vec::from_iter(queues.map(|queue| queue.iter().map(|len| rest.split_to(*len as usize)).collect()));
        let store = STORES.get(store)?;
        store.block_on(store.shared.resolver.prepare(&queues, wait(millis)))
    }

    fn take(env, store: jlong, reference: JByteArray<'a>, room: jlong) -> JByteArray<'a> {
        match STORES.get(store)?.shared.resolver.take(&env.convert_byte_array(reference)?, room as usize) {
            Resolution::Ready(payload) => Ok(env.byte_array_from_slice(&payload)?),
            Resolution::Pending(None) => Ok(JByteArray::default()),
            Resolution::Pending(Some(error)) => Err(Failure::Store(error)),
            Resolution::Failed(error) => Err(Failure::Other(error)),
        }
    }

    fn newUpload(env, store: jlong, topic: JString<'a>, len: jint, purpose: jint) -> jlong {
        let purpose = [Purpose::Send, Purpose::CheckIn, Purpose::Permanent][purpose as usize];
        Ok(UPLOADS.insert(Mutex::new(Upload::new(STORES.get(store)?, topic.try_to_string(env)?, len as usize, purpose))))
    }

    fn startUpload(env, upload: jlong, value: JByteArray<'a>, millis: jint) -> jboolean {
        UPLOADS.get(upload)?.lock().start(|| Ok(env.convert_byte_array(value)?.into()), wait(millis))
    }

    fn awaitUpload(_, upload: jlong, millis: jint) -> jboolean {
        UPLOADS.get(upload)?.lock().wait(wait(millis))
    }

    fn referenceOf(env, upload: jlong) -> JByteArray<'a> {
        Ok(env.byte_array_from_slice(UPLOADS.get(upload)?.lock().uploaded()?.reference()?.to_json().as_bytes())?)
    }

    fn dayFolderOf(env, upload: jlong) -> JString<'a> {
        Ok(env.new_string(UPLOADS.get(upload)?.lock().uploaded()?.day_folder())?)
    }

    fn writeNote(env, upload: jlong, cluster_id: JString<'a>, topic_high: jlong, topic_low: jlong) -> () {
        let topic_id = u128::from(topic_high.cast_unsigned()) << 64 | u128::from(topic_low.cast_unsigned());
        UPLOADS.get(upload)?.lock().note(cluster_id.try_to_string(env)?, topic_id)
    }

    fn streamUp(env, store: jlong, topic: JString<'a>) -> jlong {
        Ok(OPERATIONS.insert(Mutex::new(Operation::upload(STORES.get(store)?, topic.try_to_string(env)?))))
    }

    fn streamDown(env, store: jlong, reference: JByteArray<'a>) -> jlong {
        let reference = Reference::parse(&env.convert_byte_array(reference)?)?;
        Ok(OPERATIONS.insert(Mutex::new(Operation::download(STORES.get(store)?, &reference)?)))
    }

    fn link(env, store: jlong, reference: JByteArray<'a>, seconds: jlong) -> jlong {
        let reference = Reference::parse(&env.convert_byte_array(reference)?)?;
        let expires = Duration::from_secs(seconds.try_into().unwrap_or(0));
        Ok(OPERATIONS.insert(Mutex::new(Operation::link(STORES.get(store)?, reference, expires))))
    }

    fn write(env, operation: jlong, chunk: JByteArray<'a>, millis: jint) -> jboolean {
        let copy = || Ok(if chunk.is_null() { None } else { Some(env.convert_byte_array(&chunk)?.into()) });
        OPERATIONS.get(operation)?.lock().write(copy, wait(millis))
    }

    fn advance(_, operation: jlong, millis: jint) -> jboolean {
        OPERATIONS.get(operation)?.lock().advance(wait(millis))
    }

    fn takeValue(env, operation: jlong) -> JByteArray<'a> {
        let value = OPERATIONS.get(operation)?.lock().value.take();
        Ok(value.map(|value| env.byte_array_from_slice(&value)).transpose()?.unwrap_or_default())
    }

    fn free(_, handle: jlong) -> () {
        let store: Option<Arc<Store>> = STORES.remove(handle);
        store.inspect(|store| store.close());
        drop((SETTINGS.remove(handle), UPLOADS.remove(handle), OPERATIONS.remove(handle)));
        Ok(())
    }
}

/// Returns a value's bytes if it is short enough to be a reference, and its length.
///
/// The array is copied, because another Java thread could change it while Rust had it borrowed.
fn if_short(env: &Env<'_>, value: &JByteArray<'_>) -> Result<(Vec<u8>, usize)> {
    let len = value.len(env)?;
    Ok((if internal::could_be_reference(len) { env.convert_byte_array(value)? } else { Vec::new() }, len))
}

fn wait(millis: jint) -> Duration {
    Duration::from_millis(millis.unsigned_abs().into())
}

fn closed() -> Failure {
    internal::error(ErrorKind::Closed, "it has been closed").into()
}

/// Throws by calling `Native.fail`, so that the exception's class comes from the caller's class loader.
fn throw<T: Default>(env: &mut Env<'_>, class: &JClass<'_>, failure: Failure) -> jni::errors::Result<T> {
    let describe = |error: Error, is_stores| (format!("{:?}", error.kind()), error.to_string(), is_stores);
    let (kind, message, is_stores) = match failure {
        Failure::Jni(JniCall(JniError::NoMemory)) => ("OutOfMemory".into(), String::new(), false),
        Failure::Jni(error) => return Err(error),
        Failure::Store(error) => describe(error, true),
        Failure::Other(error) => describe(error, false),
    };
    let (kind, message) = (env.new_string(kind)?, env.new_string(message)?);
    let signature = jni_sig!("(Ljava/lang/String;Ljava/lang/String;Z)V");
    let arguments = [JValue::from(&kind), JValue::from(&message), JValue::from(is_stores)];
    env.call_static_method(class, jni_str!("fail"), signature, &arguments).map(|_| T::default())
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self::Jni(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Other(internal::from_io_error(error))
    }
}
