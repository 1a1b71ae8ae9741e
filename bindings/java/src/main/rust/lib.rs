//! The native methods of `kafkaclaimcheck.Native`, which documents them. They only convert arguments and errors.

mod handles;
mod log;
mod operation;
mod store;

use std::sync::Arc;
use std::time::Duration;

use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{JByteArray, JClass, JString, JValue};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned, jni_sig, jni_str};
use kafka_claim_check::bytes::Bytes;
use kafka_claim_check::{ErrorKind, Reference};
use parking_lot::Mutex;

use handles::Handles;
use operation::Operation;
use store::{Settings, Store};

static SETTINGS: Handles<Mutex<Settings>> = Handles::new();
static STORES: Handles<Store> = Handles::new();
static OPERATIONS: Handles<Mutex<Operation>> = Handles::new();

enum Failure {
    Jni(jni::errors::Error),
    Store(ErrorKind, String),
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
        log::start(is_verbose);
        Ok(())
    }

    fn takeLog(env) -> JString<'a> {
        Ok(log::take().map(|lines| env.new_string(lines)).transpose()?.unwrap_or_default())
    }

    fn parseSize(env, text: JString<'a>) -> jlong {
        let size = parse_size::parse_size(text.try_to_string(env)?.trim()).map_err(|error| invalid(error.to_string()))?;
        Ok(size.try_into().unwrap_or(jlong::MAX))
    }

    fn resembles(env, value: JByteArray<'a>) -> jboolean {
        // The array is copied, because another Java thread could change it while Rust had it borrowed.
        Ok(bytes(env, &value)?.is_some_and(|value| Reference::resembles(&value)))
    }

    fn newSettings(_) -> jlong {
        Ok(SETTINGS.insert(Mutex::default()))
    }

    fn set(env, settings: jlong, name: JString<'a>, value: JString<'a>) -> () {
        SETTINGS.get(settings)?.lock().push((name.try_to_string(env)?, value.try_to_string(env)?));
        Ok(())
    }

    fn open(_, settings: jlong) -> jlong {
        Ok(STORES.insert(Store::open(&SETTINGS.get(settings)?.lock())?))
    }

    fn newOperation(_, store: jlong) -> jlong {
        Ok(OPERATIONS.insert(Mutex::new(Operation::new(STORES.get(store)?))))
    }

    fn addRecord(env, operation: jlong, topic: JString<'a>, value: JByteArray<'a>) -> () {
        OPERATIONS.get(operation)?.lock().add_record(topic.try_to_string(env)?, bytes(env, &value)?);
        Ok(())
    }

    fn addHeader(env, operation: jlong, name: JString<'a>, value: JByteArray<'a>) -> () {
        OPERATIONS.get(operation)?.lock().add_header(name.try_to_string(env)?, bytes(env, &value)?);
        Ok(())
    }

    fn start(env, operation: jlong, action: JString<'a>) -> () {
        OPERATIONS.get(operation)?.lock().start(&action.try_to_string(env)?)
    }

    fn write(env, operation: jlong, chunk: JByteArray<'a>, millis: jint) -> jboolean {
        OPERATIONS.get(operation)?.lock().write(|| bytes(env, &chunk), wait(millis))
    }

    fn advance(_, operation: jlong, millis: jint) -> jint {
        Ok(OPERATIONS.get(operation)?.lock().advance(wait(millis))? as jint)
    }

    fn takeValue(env, operation: jlong) -> JByteArray<'a> {
        let value = OPERATIONS.get(operation)?.lock().take_value();
        let Some(value) = value else { return Ok(JByteArray::default()) };
        env.byte_array_from_slice(&value).map_err(|_| {
            env.exception_clear();
            Failure::Store(ErrorKind::TooLarge, format!("the heap has no room for a payload of {} bytes", value.len()))
        })
    }

    fn free(_, handle: jlong) -> () {
        let store: Option<Arc<Store>> = STORES.remove(handle);
        store.inspect(|store| store.close());
        drop((SETTINGS.remove(handle), OPERATIONS.remove(handle)));
        Ok(())
    }
}

fn bytes(env: &Env<'_>, array: &JByteArray<'_>) -> Result<Option<Bytes>> {
    Ok(if array.is_null() { None } else { Some(env.convert_byte_array(array)?.into()) })
}

fn wait(millis: jint) -> Duration {
    Duration::from_millis(millis.unsigned_abs().into())
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::Store(ErrorKind::InvalidInput, message.into())
}

fn closed() -> Failure {
    Failure::Store(ErrorKind::Closed, "it has been closed".into())
}

/// Throws by calling `Native.fail`, so that the exception's class comes from the caller's class loader.
fn throw<T: Default>(env: &mut Env<'_>, class: &JClass<'_>, failure: Failure) -> jni::errors::Result<T> {
    let (kind, message) = match failure {
        Failure::Jni(error) => return Err(error),
        Failure::Store(kind, message) => (env.new_string(format!("{kind:?}"))?, env.new_string(message)?),
    };
    let (signature, arguments) =
        (jni_sig!("(Ljava/lang/String;Ljava/lang/String;)V"), [JValue::from(&kind), JValue::from(&message)]);
    env.call_static_method(class, jni_str!("fail"), signature, &arguments).map(|_| T::default())
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self::Jni(error)
    }
}

impl From<kafka_claim_check::Error> for Failure {
    fn from(error: kafka_claim_check::Error) -> Self {
        Self::Store(error.kind(), error.to_string())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        let ours = error.downcast::<kafka_claim_check::Error>();
        ours.map_or_else(|other| Self::Store(ErrorKind::Io, other.to_string()), Self::from)
    }
}
